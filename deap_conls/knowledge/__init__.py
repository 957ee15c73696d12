"""What the user knows before the search: units, a template, and the shape of the formula."""
