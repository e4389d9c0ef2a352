//! Sets up JSON logging for the operator and the CSI driver.

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, prelude::*};

pub fn init_logging(level: Level) {
    let filter = Targets::new()
        .with_target("vitrine", level)
        // `kube_client` logs the whole body of any response that it cannot deserialize.
        .with_target("kube_client", LevelFilter::OFF)
        // At more verbose levels than WARN, other libraries may log the content of their requests.
        .with_default(level.min(Level::WARN));
    let json_layer = tracing_subscriber::fmt::layer().json().flatten_event(true);

    tracing_subscriber::registry().with(json_layer).with(filter).init();
}
