"""The endless sequence of jobs: what proposes them, what runs them, and how it is stored."""
