"""The vector machine: its instructions, the tapes that it runs, and its interpreter."""
