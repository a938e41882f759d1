//! One try at completing a partial file over HTTP.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use super::sources::Pinned;
use crate::progress::Bar;
use crate::store::sha256_of_file;

pub enum Fault {
    /// Another try may do better.
    Passing(String),
    Lasting(String),
    /// The server has another file under this name.
    Wrong(String),
    Disk(io::Error),
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::*;
        match error {
            Timeout(_) => Self::Passing("the server is silent".into()),
            BadUri(_) | Http(_) => Self::Lasting("that is not an http:// or https:// URL".into()),
            Io(error) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                tls_fault(error)
            }
            Rustls(error) => tls_fault(error),
            Io(error) if error.kind() == ErrorKind::UnexpectedEof => cut(),
            Io(error) => Self::Passing(error.to_string()),
            ConnectProxyFailed(why) if is_final(&why) => Self::Lasting(format!("the {why}")),
            TooManyRedirects | RedirectFailed => Self::Lasting(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

/// Whether a proxy's answer, as ureq words it, has a status that another try would get again.
fn is_final(answer: &str) -> bool {
    let status =
        answer.strip_prefix("proxy server responded ").and_then(|rest| rest.get(..3)?.parse().ok());
    status.is_some_and(|status| !is_passing(status))
}

fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 425 | 429 | 500..)
}

fn tls_fault(error: impl std::fmt::Display) -> Fault {
    let hint = "SSL_CERT_FILE can name the certificates to trust";
    Fault::Lasting(format!("TLS failed: {error} ({hint})"))
}

fn cut() -> Fault {
    Fault::Passing("the connection was cut".into())
}

pub struct Client {
    pub mirror: Option<String>,
    pub proxy: Option<ureq::Proxy>,
    /// How long a server may be silent.
    pub timeout: Duration,
    /// The pause before a second try. It doubles with each one that gets no further.
    pub pause: Duration,
    /// Opens a partial file to add to it. A test replaces this, to fill the disk.
    pub append: fn(&Path) -> io::Result<Box<dyn Write>>,
}

impl Client {
    pub fn from_env() -> Self {
        let mirror = env::var_os("ENGINE_MIRROR").filter(|url| !url.is_empty());
        let mirror = mirror.map(|url| url.to_string_lossy().into_owned());
        let (timeout, pause) = (Duration::from_secs(30), Duration::from_millis(500));
        Self { mirror, proxy: ureq::Proxy::try_from_env(), timeout, pause, append }
    }

    /// Succeeds only if `part` is then the whole of `file`.
    pub fn transfer(&self, url: &str, file: &Pinned, part: &Path) -> Result<(), Fault> {
        let held = length(part);
        let kept = if held < file.size { self.receive(url, file, part, held)? } else { held };
        let found = sha256_of_file(part).map_err(Fault::Disk)?;
        if found == file.sha256 {
            Ok(())
        } else if kept == 0 {
            Err(Fault::Wrong(format!("failed its checksum: its SHA-256 is {found}")))
        } else {
            // The fault may lie in the older bytes.
            Err(start_again(part, "the resumed file failed its checksum"))
        }
    }

    /// Asks for what follows the `held` bytes, and returns how many of those it kept.
    fn receive(&self, url: &str, file: &Pinned, part: &Path, held: u64) -> Result<u64, Fault> {
        let mut request = self.agent().get(url).header("Accept-Encoding", "identity");
        if held > 0 {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let response = request.call()?;
        let range = response.headers().get("Content-Range").and_then(|value| value.to_str().ok());
        let resumes = range.is_some_and(|range| range.starts_with(&format!("bytes {held}-")));
        let answer = format!("the server answered {}", response.status());
        let kept = match response.status().as_u16() {
            200 => 0,
            206 if resumes => held,
            206 | 416 if held > 0 => return Err(start_again(part, "the server cannot resume")),
            status if is_passing(status) => return Err(Fault::Passing(answer)),
            _ => return Err(Fault::Lasting(answer)),
        };
        let size = file.size;
        let body = response.into_body();
        let offered = body.content_length().map(|rest| rest.saturating_add(kept));
        // A server may send less of a range than was asked for.
        if let Some(all) = offered.filter(|&all| all > size || (all < size && kept == 0)) {
            return Err(Fault::Wrong(format!("has {all} bytes, not {size}")));
        }
        if kept < held {
            fs::remove_file(part).map_err(Fault::Disk)?;
        }

        let mut source = body.into_reader();
        let mut sink = (self.append)(part).map_err(Fault::Disk)?;
        let mut done = kept;
        let mut chunk = vec![0; 1 << 16];
        let mut bar = Bar::of_bytes(file.name, done, size);
        loop {
            let count = source.read(&mut chunk).map_err(ureq::Error::from)?;
            done += count as u64;
            if done > size {
                return Err(Fault::Wrong(format!("has more than {size} bytes")));
            } else if count == 0 {
                return if done == size { Ok(kept) } else { Err(cut()) };
            }
            sink.write_all(&chunk[..count]).map_err(Fault::Disk)?;
            bar.advance(count as u64);
        }
    }

    #[expect(deprecated, reason = "ring is not post-quantum, but the files are public and pinned")]
    fn agent(&self) -> ureq::Agent {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let timeout = Some(self.timeout);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(self.proxy.clone())
            .user_agent(concat!("bracket-engine/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout);
        config.build().new_agent()
    }
}

fn start_again(part: &Path, why: &str) -> Fault {
    fs::remove_file(part).map_or_else(Fault::Disk, |()| Fault::Passing(why.into()))
}

pub fn append(path: &Path) -> io::Result<Box<dyn Write>> {
    Ok(Box::new(File::options().create(true).append(true).open(path)?))
}

pub fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}
