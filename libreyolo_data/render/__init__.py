"""A plan applied on the host, to pixels and to targets; or laid out for the device's renderer."""
