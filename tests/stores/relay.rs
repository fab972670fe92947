//! A relay to a server, which breaks the connection at a chosen byte.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub way: Way,
    /// So many more bytes get through.
    pub after: usize,
    /// Whether later connections fail too, until the relay is mended.
    pub lasts: bool,
}

#[derive(Clone, Copy)]
enum State {
    Whole,
    Armed(Cut),
    HasCut(Cut),
    Stopped,
}

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State::Whole));
        let relay = Self { port, state: Arc::clone(&state) };
        thread::spawn(move || {
            for client in listener.incoming() {
                if matches!(*state.lock().unwrap(), State::Stopped) {
                    break;
                }
                _ = client.and_then(|client| join(client, server_port, &state));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn arm(&self, cut: Cut) {
        *self.state.lock().unwrap() = State::Armed(cut);
    }

    /// Lets everything through again, and says whether it had come to the cut.
    pub fn mend(&self) -> bool {
        let before = std::mem::replace(&mut *self.state.lock().unwrap(), State::Whole);
        matches!(before, State::HasCut(_))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        *self.state.lock().unwrap() = State::Stopped;
        // That wakes the thread which accepts.
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn join(client: TcpStream, server_port: u16, state: &Arc<Mutex<State>>) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", server_port))?;
    for (way, from, to) in [(Way::ToServer, &client, &server), (Way::ToClient, &server, &client)] {
        to.set_nodelay(true)?;
        let from = from.try_clone()?;
        let to = to.try_clone()?;
        let state = Arc::clone(state);
        thread::spawn(move || {
            _ = forward(way, &from, &to, &state);
            _ = from.shutdown(Shutdown::Both);
            _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

fn forward(
    way: Way,
    mut from: &TcpStream,
    mut to: &TcpStream,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut buffer = [0; 8_192];
    while let len @ 1.. = from.read(&mut buffer)? {
        let mut state = state.lock().unwrap();
        match *state {
            State::HasCut(cut) if cut.lasts => break,
            State::Armed(cut) if cut.way == way && cut.after <= len => {
                *state = State::HasCut(cut);
                return to.write_all(&buffer[..cut.after]);
            }
            State::Armed(cut) if cut.way == way => {
                *state = State::Armed(Cut { after: cut.after - len, ..cut });
            }
            _ => {}
        }
        to.write_all(&buffer[..len])?;
    }
    Ok(())
}
