//! Statistics of power traces.
