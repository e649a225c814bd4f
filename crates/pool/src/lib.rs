//! Shares one power budget among many members, with no I/O.
