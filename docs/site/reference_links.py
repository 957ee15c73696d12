"""A Sphinx extension that links public names in `code` to the reference, so that pages stay plain Markdown."""

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

import deap_conls


def may_be_linked(code: nodes.literal) -> bool:
    parent = code.parent
    while isinstance(parent, nodes.inline):
        parent = parent.parent
    return isinstance(parent, nodes.paragraph)


def link_public_names(app: Sphinx, page: nodes.document) -> None:
    """A name that turns out not to be in the reference stays plain code."""
    for code in list(filter(may_be_linked, page.findall(nodes.literal))):
        name = code.astext().removeprefix("dc.").removesuffix("()")
        link = addnodes.pending_xref(refdomain="py", reftype="obj")
        if name.split(".")[0] in deap_conls.__all__:
            link["reftarget"] = f"deap_conls.{name}"
        elif name[:1].isupper() and name[1:2].islower():  # a result class, in whichever module
            link["reftarget"], link["refspecific"] = name, True
        else:
            continue
        code.replace_self(link)
        link.append(code)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", link_public_names)
