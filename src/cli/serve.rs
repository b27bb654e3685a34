//! `warren serve`: runs one node until it is asked to stop.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::info;

use super::settings::{Flags, Settings};
use super::signals::stop_signal;
use super::{Failure, logging};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    flags: Flags,

    /// Stop when standard input ends, which it does however the parent process dies
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

pub fn run(options: Options) -> Result<(), Failure> {
    // First, because the default of `max_connections` follows from the limit.
    raise_descriptor_limit();

    let settings = Settings::load(&options.flags)?;
    logging::start(settings.log_level, settings.log_format)?;

    actix_rt::System::new().block_on(serve(settings, options.stop_with_stdin))
}

async fn serve(settings: Settings, stop_with_stdin: bool) -> Result<(), Failure> {
    let stop = stop_signal(stop_with_stdin)?;
    info!(
        name = settings.name,
        version = env!("CARGO_PKG_VERSION"),
        data_dir = %settings.data_dir.display(),
        "starting"
    );

    stop.await;
    info!("stopping");

    Ok(())
}

/// The usual soft limit of 1,024 suits `select`, not a broker. If the system refuses to raise it,
/// the node runs within the limit that it has.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit {
        current: maximum,
        maximum,
    };

    let _ = setrlimit(Resource::Nofile, raised);
}
