fn main() -> std::process::ExitCode {
    sovr::run::<sovr::SovrMcpApprove>()
}
