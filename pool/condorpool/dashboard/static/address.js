// The view is in the address's fragment, as in `#jobs?state=failed`, so reload and Back work.

export function address() {
  const [view, ...rest] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(rest.join("?"))), view };
}

export function href(view, parameters = {}) {
  const query = `${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
  return `#${view}${query && "?"}${query}`;
}

// The present view with some parameters changed.
export function amended(changes) {
  const { view, ...parameters } = address();
  return href(view, { ...parameters, ...changes });
}

// For typing, of which Back should not retrace each letter.
export function amend(changes) {
  history.replaceState(history.state, "", amended(changes));
  dispatchEvent(new Event("hashchange"));
}
