//! End-to-end tests of Vitrine as the chart installs it, on the built-in development cluster.
//!
//! Load the image with `hack/image`, and then run `hack/cluster exec cargo test --test cluster`.

mod exclusive;
pub mod harness;
mod shared;
#[path = "../support/mod.rs"]
pub mod support;
