//! The agent that runs on a host.

fn main() -> std::process::ExitCode {
    gatehouse::judge::run_if_worker();
    gatehouse::agent::return_large_buffers();
    gatehouse::agent::cli::main()
}
