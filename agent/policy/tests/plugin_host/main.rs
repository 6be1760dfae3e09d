//! The plugin host against real components, which `scripts/build-plugins` builds.

mod cache;
mod cases;
mod contract;
mod loading;
mod replay;
mod rules;
mod sandbox;
mod support;
mod voting;
