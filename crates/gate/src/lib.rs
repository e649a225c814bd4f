//! The streaming reverse proxy and its admin routes.
