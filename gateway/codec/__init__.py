"""Translates between the API's protobuf messages and the venue's structs."""
