// Signing in, the bar at the top, and the choice of page.

import { h, render } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Namespaces } from "./list.js";
import { NamespacePage } from "./namespace.js";
import { OverviewPage } from "./overview.js";
import { keepToken, keptToken, Session, takeLinkedToken, unescaped } from "./session.js";

const logo = () => h("img", { src: "assets/icon.svg", alt: "", width: 22, height: 22 });

/** Returns the login that the address names, or "" for the overview. */
const route = () => unescaped(/^#\/ns\/(.+)$/.exec(location.hash)?.[1] ?? "");

/** @param {{refused: boolean, signIn: (token: string) => void}} props */
function SignIn({ refused, signIn }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useEffect(() => input.current?.focus(), []);
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    signIn(input.current?.value.trim() ?? "");
  };
  return h("main", { class: "sign-in" }, h("form", { class: "card", onSubmit: submit },
    h("h1", { class: "brand" }, logo(), "sublet"),
    h("label", { for: "token" }, "Admin token"),
    h("input", { id: "token", ref: input, type: "password", required: true, autocomplete: "current-password" }),
    refused && h("p", { class: "banner", role: "alert" }, "The gateway does not accept that token."),
    h("p", { class: "note" }, "It is ", h("code", null, "admin.token"), " in the config, and is kept only in this tab."),
    h("button", { class: "button primary" }, "Sign in")));
}

/** @param {{login: string, paused: boolean, pause: () => void, signOut: () => void}} props */
function Shell({ login, paused, pause, signOut }) {
  const [typed, setTyped] = useState("");
  const [text, setText] = useState("");
  const search = useRef(/** @type {HTMLInputElement | null} */ (null));
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const clear = () => {
    setTyped("");
    setText("");
  };

  useEffect(() => {
    const timer = setTimeout(() => setText(typed.trim()), 120);
    return () => clearTimeout(timer);
  }, [typed]);

  useEffect(() => {
    /** @param {KeyboardEvent} event */
    const shortcut = (event) => {
      if (event.key === "Escape") clear();
      if (event.key !== "/" || event.target === search.current || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      search.current?.focus();
    };
    addEventListener("keydown", shortcut);
    return () => removeEventListener("keydown", shortcut);
  }, []);

  useEffect(() => {
    document.title = login ? `${login} · sublet` : "sublet";
    clear();
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [login]);

  /** @param {KeyboardEvent} event */
  const toResults = (event) => {
    const first = text === typed.trim() && text && main.current?.querySelector("table[aria-busy=false] a");
    if (!(first instanceof HTMLElement) || (event.key !== "Enter" && event.key !== "ArrowDown")) return;
    event.preventDefault();
    if (event.key === "Enter") first.click();
    else first.focus();
  };

  /** A link may lead to the page that the search hides. @param {MouseEvent} event */
  const followed = (event) => event.target instanceof Element && event.target.closest("a") && clear();

  return h("div", { onClick: followed },
    h("header", { class: "top" },
      h("a", { class: "brand", href: "#/" }, logo(), "sublet"),
      h("input", {
        id: "search", ref: search, type: "search", value: typed, placeholder: "Find an app or tenant  ( / )", "aria-label": "Find an app or tenant",
        autocomplete: "off", autocapitalize: "off", spellcheck: false, onKeyDown: toResults, onInput: () => setTyped(search.current?.value ?? ""),
      }),
      h("button", { id: "pause", type: "button", class: `button ${paused ? "primary" : ""}`, onClick: pause }, paused ? "Resume" : "Pause"),
      h("button", { id: "sign-out", type: "button", class: "button", onClick: signOut }, "Sign out")),
    h("main", { ref: main, tabIndex: -1 },
      text ? h(Namespaces, { title: "Matches", text }) : login ? h(NamespacePage, { key: login, login }) : h(OverviewPage, null)));
}

function App() {
  const [token, setToken] = useState(() => takeLinkedToken() || keptToken());
  const [login, setLogin] = useState(route);
  const [refused, setRefused] = useState(false);
  const [paused, setPaused] = useState(false);
  /** @param {string} next @param {boolean} [wasRefused] */
  const signIn = (next, wasRefused = false) => {
    keepToken(next);
    setToken(next);
    setRefused(wasRefused);
  };
  useEffect(() => {
    const moved = () => {
      const linked = takeLinkedToken();
      if (linked) signIn(linked);
      setLogin(route());
    };
    addEventListener("hashchange", moved);
    return () => removeEventListener("hashchange", moved);
  }, []);
  const session = useMemo(() => ({ token, paused, rejected: () => signIn("", true) }), [token, paused]);
  if (!token) return h(SignIn, { refused, signIn });
  return h(Session.Provider, { value: session }, h(Shell, { login, paused, pause: () => setPaused(!paused), signOut: () => signIn("") }));
}

render(h(App, null), /** @type {HTMLElement} */ (document.getElementById("app")));
