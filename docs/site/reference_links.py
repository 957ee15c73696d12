"""A Sphinx extension that links public names in `code` to the reference, so that pages stay plain Markdown."""

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

import deap_conls


def link_public_names(app: Sphinx, page: nodes.document) -> None:
    for code in list(page.findall(nodes.literal)):
        name = code.astext().removeprefix("dc.").removesuffix("()")
        is_in_text = isinstance(code.parent, nodes.paragraph)
        if is_in_text and name.split(".")[0] in deap_conls.__all__:
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=f"deap_conls.{name}")
            code.replace_self(link)
            link.append(code)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", link_public_names)
