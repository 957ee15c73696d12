"""How measurements scatter around predictions: `Observation`, and the parts that it combines."""
