"""OAuth towards servers."""
