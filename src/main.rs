fn main() -> std::process::ExitCode {
    stockroom::main()
}
