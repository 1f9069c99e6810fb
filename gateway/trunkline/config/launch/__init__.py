"""From a server's settings to the command, environment or URL of one instance."""
