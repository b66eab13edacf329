//! The OpenAPI document, from the table of routes and the types of their bodies.

use axum::routing::MethodFilter;
use utoipa::openapi::path::{Operation, OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    ComponentsBuilder, Content, HttpMethod, Info, OpenApi, Paths, Ref, RefOr, Required,
    ResponseBuilder, Schema,
};
use utoipa::{PartialSchema, ToSchema};

use super::{Route, table};
use crate::http::API_VERSION;
use crate::problem::Problem;

const JSON: &str = "application/json";
const SCHEME: &str = "apiKey";

type Schemas = Vec<(String, RefOr<Schema>)>;

/// Adds a type, with those that it contains, and refers to it.
pub(super) type Shape = fn(&mut Schemas) -> Content;

pub(in crate::http) fn openapi() -> OpenApi {
    let (mut paths, mut schemas) = (Paths::new(), Schemas::new());
    for route in table() {
        let method = match route.method {
            MethodFilter::POST => HttpMethod::Post,
            MethodFilter::DELETE => HttpMethod::Delete,
            _ => HttpMethod::Get,
        };
        paths.add_path_operation(route.path, vec![method], operation(&route, &mut schemas));
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = ComponentsBuilder::new().schemas_from_iter(schemas);
    let mut document = OpenApi::new(Info::new("sovr memory", API_VERSION), paths);
    document.components = Some(components.security_scheme(SCHEME, bearer).build());
    document
}

pub(super) fn shape<T: ToSchema>(schemas: &mut Schemas) -> Content {
    schemas.push((T::name().into_owned(), T::schema()));
    T::schemas(schemas);
    Content::new(Some(Ref::from_schema_name(T::name())))
}

fn operation(route: &Route, schemas: &mut Schemas) -> Operation {
    let mut reply = ResponseBuilder::new().description(route.summary);
    if let Some(shape) = route.reply {
        reply = reply.content(JSON, shape(schemas));
    }
    let refusal = ResponseBuilder::new()
        .description("A refusal")
        .content("application/problem+json", shape::<Problem>(schemas));
    let body = route.body.map(|shape| {
        let body = RequestBodyBuilder::new().required(Some(Required::True));
        body.content(JSON, shape(schemas)).build()
    });
    let security = route.scope.map(|scope| [SecurityRequirement::new(SCHEME, [scope.to_string()])]);
    OperationBuilder::new()
        .summary(Some(route.summary))
        .parameters(Some(parameters(route)))
        .request_body(body)
        .response(route.status.to_string(), reply.build())
        .response("default", refusal.build())
        .securities(security)
        .build()
}

fn parameters(route: &Route) -> Vec<ParameterBuilder> {
    let parameter = |name: &str, place: ParameterIn, schema: RefOr<Schema>| {
        let required = if place == ParameterIn::Path { Required::True } else { Required::False };
        let named = ParameterBuilder::new().name(name).parameter_in(place);
        named.required(required).schema(Some(schema))
    };
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut all: Vec<_> =
        names.map(|name| parameter(name, ParameterIn::Path, String::schema())).collect();
    if route.writes() {
        all.push(parameter("Idempotency-Key", ParameterIn::Header, String::schema()));
    } else if route.path.ends_with("{ref}") {
        all.push(parameter("include", ParameterIn::Query, String::schema()));
        all.push(parameter("verify", ParameterIn::Query, bool::schema()));
        all.push(parameter("min_block", ParameterIn::Query, u64::schema()));
        all.push(parameter("timeout_ms", ParameterIn::Query, u64::schema()));
    }
    all
}
