fn main() -> std::process::ExitCode {
    hostlerd::main(Box::new(hostlerd::Direct))
}
