// Calls to the public API. The key lasts as long as the browser's tab.

import { visit, withQuery } from "./address.js";
import { t } from "./language.js";

const STORED = "whytree.key";
const ROLES = ["predict", "train", "admin"];
const PAUSES_MS = [250, 500, 1000, 2000, 4000];

/** The signed-in key's id, name and role. */
export let caller = null;

export const may = (role) => ROLES.indexOf(caller.role) >= ROLES.indexOf(role);

export class Problem extends Error {
  constructor(problem) {
    super(problem.detail);
    Object.assign(this, problem);
  }
}

/** Says when a request starts to wait for the server to come back, and when none waits any longer. */
export const connection = { onChange: () => {}, waiting: 0 };

/** Only the server's refusal of a remembered key forgets it. */
export async function signIn(secret = sessionStorage.getItem(STORED)) {
  if (!secret) return;
  try {
    caller = await json("GET", "key", { secret });
    sessionStorage.setItem(STORED, secret);
  } catch (error) {
    if (error.status === 401) sessionStorage.removeItem(STORED);
    throw error;
  }
}

export function signOut() {
  sessionStorage.clear();
  location.reload(); // Nothing that the key has read stays in memory.
}

/** A patient request waits for the server as long as the reader stays on the page. */
export const get = (address, query, { isPatient } = {}) =>
  json("GET", withQuery(address, query), { isPatient });
export const post = (address, body) => json("POST", address, { body: JSON.stringify(body) });
export const put = (address, body) => json("PUT", address, { body: JSON.stringify(body) });
export const remove = (address) => send("DELETE", address);

export const getText = async (address) => (await send("GET", address)).text();

/** Fetches every page of a list. */
export async function getAll(address) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(address, { limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

export function upload(file, query, onProgress, address = "datasets") {
  const body = new FormData();
  body.set("file", file);
  return json("POST", withQuery(address, query), { body, onProgress });
}

/** Saves a response as a file, since a plain link could not carry the key. */
export async function download(address, query, name) {
  const href = URL.createObjectURL(await send("GET", withQuery(address, query)));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const json = async (...request) => JSON.parse(await (await send(...request)).text());

/** A read is repeated while the server is out of reach. A write is not, since it may have been carried out. */
async function send(method, address, options = {}) {
  const isCurrent = visit();
  let failures = 0;
  try {
    for (;;) {
      try {
        return await sendOnce(method, address, options);
      } catch (error) {
        const pause = PAUSES_MS[failures] ?? (options.isPatient && PAUSES_MS.at(-1));
        if (method !== "GET" || !isOutage(error) || !pause || !isCurrent()) throw error;
        if (!failures++) connection.onChange(++connection.waiting > 0);
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    }
  } finally {
    if (failures) connection.onChange(--connection.waiting > 0);
  }
}

const isOutage = ({ status }) => [0, 502, 503, 504].includes(status);

// This uses XMLHttpRequest, since `fetch` cannot report an upload's progress.
function sendOnce(method, address, { body, onProgress, secret = sessionStorage.getItem(STORED) }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, address);
    request.responseType = "blob";
    request.setRequestHeader("Authorization", `Bearer ${asBytes(secret)}`);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = async () =>
      request.status < 300 ? resolve(request.response) : reject(await problemOf(request));
    request.onerror = async () => reject(await problemOf(request));
    request.send(body);
  });
}

/** A header holds one byte a character, and the server compares a key's UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function problemOf({ response, status }) {
  if (response?.type === "application/problem+json") return new Problem(JSON.parse(await response.text()));
  const message = status
    ? t("The server, or a proxy before it, answered with status {0}.", status)
    : t("The server cannot be reached. Check the connection and try again.");
  return Object.assign(new Error(message), { status });
}
