"""What a search hands back: models, fronts and fits, with their exports and plots."""
