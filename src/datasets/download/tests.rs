use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use tempfile::{TempDir, tempdir};

use super::transfer::{Client, append};
use super::*;
use crate::datasets::testing::Reply::{self, *};
use crate::datasets::testing::{Server, listen, names, read_head};
use crate::error::Result;
use crate::testing::says;

const SIZE: usize = 200_000;
const BUSY: Reply = Status("500 Internal Server Error");

impl Cache {
    /// One that takes nothing from the environment, and does not pause.
    pub fn for_test(folder: &Path) -> Self {
        let client =
            Client { mirror: None, proxy: None, pause: Duration::ZERO, ..Client::from_env() };
        Self { folder: folder.into(), client }
    }
}

fn contents() -> Vec<u8> {
    (0..SIZE).map(|index| (index % 251) as u8).collect()
}

struct Scene {
    server: Server,
    cache: Cache,
    folder: TempDir,
}

impl Scene {
    fn new(script: &[Reply]) -> Self {
        let folder = tempdir().unwrap();
        let cache = Cache::for_test(folder.path());
        Self { server: Server::start(&contents(), script), cache, folder }
    }

    fn with(self, name: &str, bytes: &[u8]) -> Self {
        fs::write(self.folder.path().join(name), bytes).unwrap();
        self
    }

    fn obtain(&self) -> Result<PathBuf> {
        self.cache.obtain(&self.server.remote("file"))
    }

    /// Gets the file and leaves nothing else, by requests from these bytes on.
    #[track_caller]
    fn succeeds(&self, starts: &[usize]) {
        assert!(fs::read(self.obtain().unwrap()).unwrap() == contents());
        assert_eq!(names(self.folder.path()), ["file"]);
        assert_eq!(self.server.starts(), starts);
    }

    #[track_caller]
    fn fails(&self, parts: &[&str], requests: usize) {
        says(self.obtain(), parts);
        assert_eq!(names(self.folder.path()), [""; 0]);
        assert_eq!(self.server.starts().len(), requests);
    }
}

#[test]
fn a_file_is_fetched_once_and_again_only_if_damaged() {
    let scene = Scene::new(&[]);
    scene.succeeds(&[0]);
    scene.succeeds(&[0]);
    let mut damaged = contents();
    damaged[SIZE / 2] ^= 1;
    scene.with("file", &damaged).succeeds(&[0, 0]);
}

#[test]
fn a_broken_transfer_goes_on_from_where_it_was() {
    Scene::new(&[Cut(70_000), BUSY, Cut(5)]).succeeds(&[0, 70_000, 70_000, 70_005]);
    Scene::new(&[Other(contents()[..900].into(), false)]).succeeds(&[0, 900]);
    Scene::new(&vec![Cut(1); 9]).succeeds(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_server_that_cannot_resume_still_gives_the_right_file() {
    Scene::new(&[Cut(900), IgnoreRange]).succeeds(&[0, 900]);
    Scene::new(&[Cut(900), Status("416 Range Not Satisfiable")]).succeeds(&[0, 900, 0]);
    let elsewhere = Status("206 Partial Content\r\nContent-Range: bytes 7-199999/200000");
    Scene::new(&[Cut(900), elsewhere]).succeeds(&[0, 900, 0]);
}

#[test]
fn the_next_run_resumes_and_a_bad_partial_file_does_no_harm() {
    let scene = Scene::new(&[Cut(900), BUSY, BUSY, BUSY, BUSY, BUSY]);
    says(scene.obtain(), &["500", "6 tries"]);
    assert_eq!(names(scene.folder.path()), ["file.part"]);
    scene.succeeds(&[0, 900, 900, 900, 900, 900, 900]);

    Scene::new(&[]).with("file.part", &contents()).succeeds(&[]);
    Scene::new(&[]).with("file.part", b"junk").succeeds(&[4, 0]);
    Scene::new(&[]).with("file.part", &[0; SIZE + 1]).succeeds(&[0]);
}

#[test]
fn a_stall_is_given_up_on() {
    let mut scene = Scene::new(&[Silence, Stall(900)]);
    scene.cache.client.timeout = Duration::from_millis(400);
    assert!(fs::read(scene.obtain().unwrap()).unwrap() == contents());
    // A busy machine may add stalls of its own.
    let starts = scene.server.starts();
    assert!(starts.len() >= 3 && starts[..2] == [0, 0], "{starts:?}");
}

#[test]
fn tries_are_bounded_and_spaced_and_a_refusal_gets_only_one() {
    let mut scene = Scene::new(&vec![BUSY; 9]);
    scene.cache.client.pause = Duration::from_millis(10);
    let started = std::time::Instant::now();
    scene.fails(&["500 Internal Server Error", "5 tries"], 5);
    assert!(started.elapsed() >= Duration::from_millis(10 + 20 + 40 + 80));

    says(Scene::new(&vec![Cut(1); 99]).obtain(), &["was cut", "50 tries"]);
    Scene::new(&[Status("404 Not Found")]).fails(&["404 Not Found"], 1);
}

#[test]
fn a_failure_says_what_to_put_where_and_that_file_is_used() {
    let scene = Scene::new(&[Status("403 Forbidden")]);
    let remote = scene.server.remote("file");
    let path = scene.folder.path().join("file");
    let to = format!("to       {}\n", path.display());
    scene.fails(&[&remote.url(), &to, remote.file.sha256, "200000 bytes", "ENGINE_MIRROR"], 1);
    scene.with("file", &contents()).succeeds(&[0]);
}

#[test]
fn the_directions_cover_each_file_that_is_still_missing() {
    use sources::{CIFAR, CIFAR_FOLDER, RESNET};
    let folder = tempdir().unwrap();
    let cache = Cache::for_test(folder.path());
    let listed = |failed| {
        [CIFAR, RESNET].map(|remote| cache.by_hand(failed).matches(remote.file.sha256).count())
    };
    assert_eq!([listed(&CIFAR), listed(&RESNET)], [[1, 1], [1, 1]]);
    fs::create_dir(folder.path().join(CIFAR_FOLDER)).unwrap();
    assert_eq!([listed(&CIFAR), listed(&RESNET)], [[1, 1], [0, 1]]);
}

#[test]
fn wrong_bytes_are_never_kept() {
    for (reply, fault) in [
        (Other(vec![1; SIZE], true), "failed its checksum"),
        (Other(vec![1; SIZE], false), "failed its checksum"),
        (Other(b"<html>".into(), true), "has 6 bytes, not 200000"),
        (Other([contents(), vec![0]].concat(), true), "has 200001 bytes"),
        (Other([contents(), vec![0]].concat(), false), "more than 200000 bytes"),
    ] {
        Scene::new(&[reply]).fails(&["was not kept", fault], 1);
    }
}

#[test]
fn a_full_disk_is_named_and_nothing_is_left_on_it() {
    struct Small(Box<dyn Write>, usize);
    impl Write for Small {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1 = self.1.checked_sub(bytes.len()).ok_or(ErrorKind::StorageFull)?;
            self.0.write_all(bytes).map(|()| bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            self.0.flush()
        }
    }
    let mut scene = Scene::new(&[]);
    scene.cache.client.append = |path| Ok(Box::new(Small(append(path)?, SIZE / 2)));
    scene.fails(&["file: cannot be written", "no storage space", "Make room"], 1);
}

#[test]
fn a_mirror_and_its_redirect_are_followed_and_its_password_is_not_shown() {
    let moved = Status("302 Found\r\nLocation: /moved");
    let mirror = Server::start(&contents(), &[Status("404 Not Found"), moved]);
    let mut scene = Scene::new(&[]).with("file.part", &contents()[..900]);
    scene.cache.client.mirror = Some(format!("{}/sub/", mirror.url.replace("//", "//me:secret@")));
    says(scene.obtain(), &[&format!("from {}/sub/file:", mirror.url)]);
    scene.succeeds(&[]);
    assert_eq!(mirror.targets(), ["GET /sub/file", "GET /sub/file", "GET /moved"]);
    assert_eq!(mirror.starts(), [900; 3]);

    let mut scene = Scene::new(&[]);
    scene.cache.client.mirror = Some("/a/folder".into());
    scene.fails(&["/a/folder/file", "not an http"], 0);
}

#[test]
fn a_proxy_carries_the_request() {
    let proxy = Server::start(&contents(), &[]);
    let mut scene = Scene::new(&[]);
    scene.cache.client.proxy = Some(ureq::Proxy::new(proxy.url).unwrap());
    scene.succeeds(&[]);
    assert_eq!(proxy.targets().last().map(|target| target.ends_with("/file")), Some(true));
}

/// A scene behind a proxy on loopback that does this with each connection. Also gives their count.
fn behind_proxy(
    scheme: &str,
    serve: fn(&TcpStream) -> io::Result<()>,
) -> (Scene, Arc<AtomicUsize>) {
    let (mut scene, count) = (Scene::new(&[]), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    let address = listen(move |stream| {
        counted.fetch_add(1, Ordering::SeqCst);
        serve(stream)
    });
    scene.cache.client.proxy = Some(ureq::Proxy::new(&format!("{scheme}://{address}")).unwrap());
    (scene, count)
}

#[test]
fn a_proxys_refusal_is_final_and_its_outage_is_not() {
    fn answer(mut stream: &TcpStream, status: &str) -> io::Result<()> {
        read_head(stream);
        stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes())
    }
    let (scene, count) = behind_proxy("http", |stream| answer(stream, "403 Forbidden"));
    scene.fails(&["proxy", "403"], 0);
    assert_eq!(count.load(Ordering::SeqCst), 1);
    let (scene, _) = behind_proxy("http", |stream| answer(stream, "503 Service Unavailable"));
    scene.fails(&["503", "5 tries"], 0);
}

#[test]
fn a_socks_proxy_carries_the_request() {
    // It answers for the server, which therefore sees no request.
    let (scene, count) = behind_proxy("socks5", |mut stream| {
        let mut bytes = [0; 10];
        stream.read_exact(&mut bytes[..2])?;
        stream.read_exact(&mut vec![0; bytes[1].into()])?;
        stream.write_all(&[5, 0])?;
        stream.read_exact(&mut bytes)?;
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        read_head(stream);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n")?;
        stream.write_all(&contents())
    });
    scene.succeeds(&[]);
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

#[test]
fn many_at_once_download_once() {
    let scene = Scene::new(&[Cut(900)]);
    let start = std::sync::Barrier::new(8);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                scene.succeeds(&[0, 900]);
            });
        }
    });
}
