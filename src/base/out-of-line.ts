/** The same function, but one that V8 never inlines into its callers: it does not look through a Proxy. */
export function outOfLine<F extends (...args: never[]) => unknown>(action: F): F {
  return new Proxy(action, {})
}
