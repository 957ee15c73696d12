"""A Sphinx extension that keeps the hyphens of `--flag` in help texts, which Sphinx would turn into a dash."""

from sphinx.application import Sphinx
from sphinx.transforms import SphinxSmartQuotes, SphinxTransform


class LiteralFlags(SphinxTransform):
    default_priority = SphinxSmartQuotes.default_priority - 1

    def apply(self) -> None:
        if self.env.docname == "docs/flags":
            self.document["support_smartquotes"] = False


def setup(app: Sphinx) -> None:
    app.add_transform(LiteralFlags)
