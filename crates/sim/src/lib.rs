//! A simulated LLM server, its traffic and its power sensor.
