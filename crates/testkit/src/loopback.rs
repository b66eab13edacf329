//! Serving a stand-in from a thread of its own, which suits sync and async tests alike.

use std::net::{SocketAddr, TcpListener};

use tokio::sync::oneshot;

/// Gives its URL, and what stops it when dropped.
pub fn serve(app: axum::Router) -> (String, oneshot::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (stop, stopped) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let app = app.into_make_service_with_connect_info::<SocketAddr>();
            tokio::spawn(axum::serve(listener, app).into_future());
            stopped.await.ok();
        });
    });
    (url, stop)
}
