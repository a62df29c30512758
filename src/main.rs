fn main() -> std::process::ExitCode {
    inferscale::main()
}
