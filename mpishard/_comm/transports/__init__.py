"""The ways in which array data travels between ranks."""
