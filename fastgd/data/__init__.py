"""Where the rows live: run a kernel over all of them, and add up."""
