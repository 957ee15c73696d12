"""What a search or a fit hands back: models, fronts and fits, with their exports and their storage."""
