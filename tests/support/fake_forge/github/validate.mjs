// Compares the exchanges on stdin with GitHub's published descriptions, from the packages @octokit/openapi and
// @octokit/graphql-schema. Prints the IDs of the called operations, and exits with code 1 if anything differs.
import { readFileSync } from "node:fs";

import { schema as graphqlDescription } from "@octokit/graphql-schema";
import { NoDeprecatedCustomRule, buildClientSchema, execute, parse, specifiedRules, validate } from "graphql";

const description = JSON.parse(readFileSync("node_modules/@octokit/openapi/generated/api.github.com.json", "utf8"));
const graphqlSchema = buildClientSchema(graphqlDescription.json, { assumeValid: true });

function resolveReference(node) {
  if (!node.$ref) return node;
  return resolveReference(node.$ref.split("/").slice(1).reduce((parent, key) => parent[key], description));
}

function getJsonType(value) {
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : typeof value;
}

// Returns a message for each wrong type, unknown enum value and unknown property in `value`.
function compareValue(value, schemaOrReference, path) {
  const schema = resolveReference(schemaOrReference);
  if (value === null) return schema.nullable ? [] : [`${path} is null`];

  const alternatives = schema.oneOf ?? schema.anyOf;
  if (alternatives) {
    const results = alternatives.map((alternative) => compareValue(value, alternative, path));
    return results.find((messages) => messages.length === 0) ?? results[0];
  }

  const type = getJsonType(value);
  if (schema.type && schema.type !== type) return [`${path} has the type ${type}, expected ${schema.type}`];
  if (schema.enum && !schema.enum.includes(value)) return [`${path} has the unknown value ${value}`];
  if (type === "array") return value.flatMap((item) => compareValue(item, schema.items, `${path}[]`));
  if (type !== "object" || !schema.properties) return [];

  return Object.entries(value).flatMap(([name, property]) =>
    name in schema.properties
      ? compareValue(property, schema.properties[name], `${path}.${name}`)
      : [`${path}.${name} is not in the description`],
  );
}

function findOperation(method, pathname) {
  const matches = Object.keys(description.paths).filter((template) => {
    const pattern = new RegExp(`^/api/v3${template.replaceAll(/\{[^}]+\}/g, "[^/]+")}$`);
    return pattern.test(pathname) && method in description.paths[template];
  });

  // A literal path segment takes precedence over a parameter.
  const [template] = matches.toSorted((left, right) => left.split("{").length - right.split("{").length);
  return description.paths[template]?.[method];
}

function compareRestExchange(exchange, url, operation) {
  const parameterNames = (operation.parameters ?? []).map((parameter) => resolveReference(parameter).name);
  const unknownNames = [...url.searchParams.keys()].filter((name) => !parameterNames.includes(name));
  const messages = unknownNames.map((name) => `the query parameter ${name} is not in the description`);

  const requestSchema = operation.requestBody?.content["application/json"].schema;
  if (requestSchema) {
    const missingNames = (requestSchema.required ?? []).filter((name) => !(name in exchange.requestBody));
    messages.push(...missingNames.map((name) => `request.${name} is missing`));
    messages.push(...compareValue(exchange.requestBody, requestSchema, "request"));
  }

  // A response's `required` lists are not checked: they are wrong in places, and the fake omits unused fields.
  if (exchange.status < 300) {
    const responseSchema = operation.responses[exchange.status]?.content["application/json"].schema;
    if (!responseSchema) return [...messages, `status ${exchange.status} is not in the description`];
    messages.push(...compareValue(JSON.parse(exchange.responseBody), responseSchema, "response"));
  }
  return messages;
}

// Executing the query on the response's data checks the data's types.
function compareGraphqlExchange({ requestBody, responseBody }) {
  const document = parse(requestBody.query);
  const queryErrors = validate(graphqlSchema, document, [...specifiedRules, NoDeprecatedCustomRule]);
  const rootValue = JSON.parse(responseBody).data;
  const result = execute({ schema: graphqlSchema, document, rootValue, variableValues: requestBody.variables });

  return [...queryErrors, ...(result.errors ?? [])].map((error) => error.message);
}

const operationIds = new Set();
const failures = new Set();

for (const exchange of JSON.parse(readFileSync(0, "utf8"))) {
  const url = new URL(exchange.uri, "https://example.com");
  const operation = findOperation(exchange.method.toLowerCase(), url.pathname);

  let messages = ["the route is not in the description"];
  if (url.pathname === "/api/graphql") {
    operationIds.add("graphql");
    messages = compareGraphqlExchange(exchange);
  } else if (operation) {
    operationIds.add(operation.operationId);
    messages = compareRestExchange(exchange, url, operation);
  }
  messages.forEach((message) => failures.add(`${exchange.method} ${url.pathname}: ${message}`));
}

console.log([...operationIds].sort().join("\n"));
console.error([...failures].join("\n"));
process.exitCode = failures.size > 0 ? 1 : 0;
