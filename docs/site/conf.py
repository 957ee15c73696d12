"""Sphinx's settings for `make docs`.

The sources are counted from the project's root, so that the pages' relative links to notebooks and to
example files work both on the site and in plain Markdown. Neither the build nor the site uses the network.
"""

import sys
from pathlib import Path

import deap_conls

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

project = "deap_conls"
release = deap_conls.__version__
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/reference/*.rst", "notebooks/*.ipynb", "CHANGELOG.md"]
templates_path = [str(HERE / "templates")]
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_argparse_cli",
    "sphinx_copybutton",
    "literal_flags",
    "mathml",
    "reference_links",
]

myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
# The notebooks are stored with their output, and the tests run them.
nb_execution_mode = "off"

html_math_renderer = "mathml"

default_role = "literal"
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_attr_annotations = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "deap_conls"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_additional_pages = {"index": "redirect.html"}
html_show_copyright = False
# The source of a notebook's page is the notebook, which readers can so download.
html_sourcelink_suffix = ""
copybutton_exclude = ".linenos, .gp, .go"
