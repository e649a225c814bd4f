//! This machine's sensors and processes.
