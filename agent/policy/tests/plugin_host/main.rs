//! The plugin host against real components, which `scripts/build-plugins` builds.

mod cache;
mod loading;
mod support;
mod voting;
