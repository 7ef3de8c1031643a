//! The gateway and the operator's command line.

fn main() -> std::process::ExitCode {
    gatehouse::judge::run_if_worker();
    gatehouse::agent::return_large_buffers();
    gatehouse::cli::main()
}
