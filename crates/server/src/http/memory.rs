//! Arkivector's REST API, on the home's collections only.
//!
//! One table gives the router, each route's scope and the OpenAPI document.

mod handlers;
mod openapi;
mod request;

use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use sovr_agent::Cancellation;
use sovr_agent::memory::{Definition, api};
use sovr_core::Result;

pub(super) use self::openapi::openapi;
use self::openapi::{Shape, shape};
use self::request::Request;
use super::{ApiScope, Shared, problem};
use crate::arkivector::with_problem_code;

#[derive(Clone, Copy)]
struct Route {
    method: MethodFilter,
    path: &'static str,
    /// `None` needs no key. Whatever needs more than `Read` is a write.
    scope: Option<ApiScope>,
    summary: &'static str,
    body: Option<Shape>,
    status: u16,
    reply: Option<Shape>,
    run: Handler,
}

type Handler = fn(Request) -> Pin<Box<dyn Future<Output = Result<Response>> + Send>>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    table().into_iter().fold(Router::new(), |router, route| {
        let answer = move |State(shared): State<Arc<Shared>>, request: axum::extract::Request| async move {
            route.answer(&shared, request).await.map_err(with_problem_code).unwrap_or_else(problem)
        };
        router.route(route.path, on(route.method, answer))
    })
}

#[rustfmt::skip]
fn table() -> Vec<Route> {
    use handlers::*;

    let (get, post, delete) = (MethodFilter::GET, MethodFilter::POST, MethodFilter::DELETE);
    let (read, write, admin) = (Some(ApiScope::Read), Some(ApiScope::Write), Some(ApiScope::Admin));
    vec![
        Route::new(get, "/readyz", None, "Readiness", |r| Box::pin(ready(r))).gives::<Readiness>(),
        Route::new(get, "/v1/version", None, "Versions and capabilities", |r| Box::pin(version(r)))
            .gives::<Version>(),
        Route::new(get, "/v1/sync", read, "Each collection's state", |r| Box::pin(sync(r)))
            .gives::<SyncList>(),
        Route::new(get, "/v1/collections", read, "List the collections", |r| Box::pin(list(r)))
            .gives::<CollectionList>(),
        Route::new(post, "/v1/collections", admin, "Make a collection", |r| Box::pin(create(r)))
            .takes::<Definition>().status(201).gives::<api::Collection>(),
        Route::new(get, "/v1/collections/{name}", read, "Describe a collection", |r| Box::pin(describe(r)))
            .gives::<api::Collection>(),
        Route::new(delete, "/v1/collections/{name}", admin, "Delete a collection", |r| Box::pin(destroy(r)))
            .status(204),
        Route::new(post, "/v1/collections/{name}/entities", write, "Create or patch entities", |r| Box::pin(upsert(r)))
            .takes::<api::Upsert>().gives::<api::Upserted>(),
        Route::new(get, "/v1/collections/{name}/entities/{ref}", read, "Get an entity", |r| Box::pin(get_one(r)))
            .gives::<EntityReply>(),
        Route::new(delete, "/v1/collections/{name}/entities/{ref}", write, "Delete an entity", |r| Box::pin(delete_one(r)))
            .gives::<api::Affected>(),
        Route::new(post, "/v1/collections/{name}/entities:delete", write, "Delete entities", |r| Box::pin(delete_many(r)))
            .takes::<api::Selection>().gives::<api::Affected>(),
        Route::new(post, "/v1/collections/{name}/entities:extend", write, "Let entities live longer", |r| Box::pin(extend(r)))
            .takes::<api::Selection>().gives::<api::Affected>(),
        Route::new(post, "/v1/collections/{name}/search", read, "Find the nearest entities", |r| Box::pin(search(r)))
            .takes::<api::Search>().gives::<api::Searched>(),
        Route::new(post, "/v1/collections/{name}/search:batch", read, "Search one snapshot several times", |r| Box::pin(search_batch(r)))
            .takes::<api::SearchBatch>().gives::<api::SearchedBatch>(),
        Route::new(post, "/v1/collections/{name}/scroll", read, "Page through entities", |r| Box::pin(scroll(r)))
            .takes::<api::Scroll>().gives::<api::Scrolled>(),
        Route::new(post, "/v1/collections/{name}/count", read, "Count entities", |r| Box::pin(count(r)))
            .takes::<api::Count>().gives::<api::Counted>(),
        Route::new(post, "/v1/collections:follow", admin, "Follow a collection on Arkiv", |r| Box::pin(follow(r)))
            .takes::<api::Follow>().status(201).gives::<api::Collection>(),
        Route::new(post, "/v1/collections/{name}/entities:prepare", write, "Plan a write for the caller to sign", |r| Box::pin(prepare(r)))
            .takes::<api::Prepare>().gives::<api::Prepared>(),
        Route::new(post, "/v1/collections/{name}/entities:submit", write, "Send what the caller has signed", |r| Box::pin(submit(r)))
            .takes::<api::Submit>().gives::<api::Submitted>(),
    ]
}

impl Route {
    fn new(
        method: MethodFilter,
        path: &'static str,
        scope: Option<ApiScope>,
        summary: &'static str,
        run: Handler,
    ) -> Self {
        Self { method, path, scope, summary, body: None, status: 200, reply: None, run }
    }

    fn takes<T: utoipa::ToSchema>(self) -> Self {
        Self { body: Some(shape::<T>), ..self }
    }

    fn gives<T: utoipa::ToSchema>(self) -> Self {
        Self { reply: Some(shape::<T>), ..self }
    }

    fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    fn writes(&self) -> bool {
        self.scope.is_some_and(|scope| scope != ApiScope::Read)
    }

    async fn answer(self, shared: &Shared, request: axum::extract::Request) -> Result<Response> {
        // This future is dropped when the client hangs up, which cancels what it has started.
        let answer = async { (self.run)(Request::admit(&self, shared, request).await?).await };
        Cancellation::watch(|| false, answer).await
    }
}
