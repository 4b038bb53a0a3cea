"""Reading tables and maps as people have them."""
