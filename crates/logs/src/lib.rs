//! Readers for other tools' power logs.
