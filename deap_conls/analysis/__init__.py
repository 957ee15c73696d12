"""What users ask of their data beside a search: fits of known forms, comparisons, suggestions and summaries."""
