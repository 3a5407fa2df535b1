"""The server process: the scheduling loop, leader election and the HTTP APIs."""
