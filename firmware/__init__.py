"""The test firmware: the application, the startup code and a port for each board."""
