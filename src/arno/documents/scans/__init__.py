"""Reading pictures of pages, and photographs."""
