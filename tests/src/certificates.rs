//! A throw-away certificate authority, and a certificate from it for 127.0.0.1.

use std::process::Command;

use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    pub fn generate() -> Self {
        Self::naming("IP:127.0.0.1,DNS:localhost")
    }

    pub fn naming(names: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let request = |rest: &str| {
            let start = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
            let arguments = start.split(' ').chain(rest.split_whitespace());
            let output = Command::new("openssl").args(arguments).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        request("-subj /CN=test-ca -keyout ca.key -out ca.pem");
        request(&format!(
            "-subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem
             -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        ));
        Self(folder)
    }

    pub fn ca(&self) -> String {
        self.path("ca.pem")
    }

    /// Good for a server and for a client.
    pub fn cert(&self) -> String {
        self.path("cert.pem")
    }

    pub fn key(&self) -> String {
        self.path("key.pem")
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
