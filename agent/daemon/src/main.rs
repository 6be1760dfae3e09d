use std::process::ExitCode;
use std::sync::Arc;

use hostlerd::operations::Direct;

fn main() -> ExitCode {
    hostlerd::main(Arc::new(Direct))
}
