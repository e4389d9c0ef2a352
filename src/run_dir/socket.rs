//! The Unix sockets of the sidecar server. Only a process that can read the run directory can use them.
//!
//! The primary socket is a file in the run directory. Under gVisor, such a socket is not shared between containers, so
//! a sidecar also listens on an abstract socket. Any process in the network namespace can connect to an abstract
//! socket, so a client must first send a key that is stored in the run directory.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::layout::{RunDir, read_json};
use crate::util::fs::{remove_all, write_atomically};

/// The file in the tools directory that holds the sidecar server's [`AbstractAddress`].
const SERVER_ADDRESS_FILE: &str = "address";
/// The read timeout while a new client sends its key.
const AUTH_TIMEOUT: Duration = Duration::from_secs(10);

type AuthKey = [u8; 16];

/// The content of an address file.
#[derive(Serialize, Deserialize)]
struct AbstractAddress {
    name: String,
    key: AuthKey,
}

pub struct Listener {
    socket: UnixListener,
    /// `None` for a socket file, which the directory's permissions protect.
    auth_key: Option<AuthKey>,
}

impl Listener {
    /// Listens on the socket file in the tools directory, and replaces any existing file.
    pub fn bind_socket_file(run_dir: &RunDir) -> io::Result<Self> {
        with_socket_path(run_dir, |path| {
            remove_all(&path)?;
            let socket = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            Ok(Self { socket, auth_key: None })
        })
    }

    /// Listens on the abstract socket that [`connect`] falls back to.
    pub fn bind_abstract(run_dir: &RunDir) -> io::Result<Self> {
        Self::bind_abstract_with_address_file(run_dir, SERVER_ADDRESS_FILE)
    }

    /// Listens on a random abstract address, and writes the address and its key to `file_name` in the tools directory.
    pub fn bind_abstract_with_address_file(run_dir: &RunDir, file_name: &str) -> io::Result<Self> {
        let address = AbstractAddress { name: format!("vitrine-{:032x}", rand::random::<u128>()), key: rand::random() };
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address.name)?)?;

        let address_path = run_dir.get_tools_dir().join(file_name);
        write_atomically(&address_path, &serde_json::to_vec(&address)?)?;

        Ok(Self { socket, auth_key: Some(address.key) })
    }

    /// Returns the next client that sends the correct key, and disconnects all others.
    pub fn accept_authenticated(&self) -> io::Result<UnixStream> {
        loop {
            let client = self.accept()?;
            if self.authenticate_client(&client).is_ok() {
                return Ok(client);
            }
        }
    }

    /// Returns the next client. The caller must call [`Self::authenticate_client`] before it reads a request.
    pub(crate) fn accept(&self) -> io::Result<UnixStream> {
        self.socket.accept().map(|(client, _)| client)
    }

    /// Reads the key from `client`, if this listener has one. Fails with `PermissionDenied` if the key is wrong.
    pub(crate) fn authenticate_client(&self, mut client: &UnixStream) -> io::Result<()> {
        let Some(expected_key) = &self.auth_key else { return Ok(()) };

        let mut received_key = AuthKey::default();
        client.set_read_timeout(Some(AUTH_TIMEOUT))?;
        client.read_exact(&mut received_key)?;
        client.set_read_timeout(None)?;

        aws_lc_rs::constant_time::verify_slices_are_equal(expected_key, &received_key)
            .map_err(|_| io::ErrorKind::PermissionDenied.into())
    }
}

/// Connects to the sidecar server through its socket file, or else through its abstract socket.
/// If both fail, the error is that of the socket file.
pub fn connect(run_dir: &RunDir) -> io::Result<UnixStream> {
    with_socket_path(run_dir, UnixStream::connect)
        .or_else(|socket_file_error| connect_abstract(run_dir, SERVER_ADDRESS_FILE).map_err(|_| socket_file_error))
}

/// Connects to the abstract socket whose address is in `file_name` in the tools directory, and sends its key.
pub fn connect_abstract(run_dir: &RunDir, file_name: &str) -> io::Result<UnixStream> {
    let address_path = run_dir.get_tools_dir().join(file_name);
    let AbstractAddress { name, key } = read_json(&address_path)?.ok_or(io::ErrorKind::NotFound)?;

    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.write_all(&key)?;
    Ok(socket)
}

/// Returns true if the Run's sidecar or host runner accepts a connection.
pub fn is_server_reachable(run_dir: &RunDir) -> bool {
    connect(run_dir).is_ok()
}

/// Calls `use_path` with a short path to the socket file, through `/proc/self/fd`. A socket address holds only 108
/// bytes, and the run directory's path can be longer.
fn with_socket_path<T>(run_dir: &RunDir, use_path: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let tools_dir = File::open(run_dir.get_tools_dir())?;
    use_path(format!("/proc/self/fd/{}/socket", tools_dir.as_raw_fd()).into())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn create_run_dir(root: &TempDir, name: &str) -> RunDir {
        let run_dir = RunDir::from_root(root.path().join(name));
        fs::create_dir_all(run_dir.get_tools_dir()).unwrap();
        run_dir
    }

    #[test]
    fn abstract_socket_accepts_client_with_key_from_run_dir() {
        let root = TempDir::new().unwrap();
        let run_dir = create_run_dir(&root, "run");
        let listener = Listener::bind_abstract(&run_dir).unwrap();

        let _client = connect(&run_dir).unwrap();

        assert!(listener.authenticate_client(&listener.accept().unwrap()).is_ok());
    }

    #[test]
    fn abstract_socket_rejects_client_with_wrong_key() {
        let root = TempDir::new().unwrap();
        let listener = Listener::bind_abstract(&create_run_dir(&root, "run")).unwrap();

        let mut client = UnixStream::connect_addr(&listener.socket.local_addr().unwrap()).unwrap();
        client.write_all(&AuthKey::default()).unwrap();

        let error = listener.authenticate_client(&listener.accept().unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::PermissionDenied);
    }

    #[test]
    fn socket_file_is_reachable_at_path_longer_than_address_limit() {
        let root = TempDir::new().unwrap();
        let run_dir = create_run_dir(&root, &"x".repeat(200));

        let _listener = Listener::bind_socket_file(&run_dir).unwrap();

        assert!(is_server_reachable(&run_dir));
    }
}
