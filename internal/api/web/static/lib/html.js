import htm from "htm";
import { h } from "preact";

/**
 * Turns a template into elements. Interpolated strings become text, never markup.
 * Whitespace next to a tag or a value is dropped if it contains a newline. Write ${" "} to keep a space there.
 */
export const html = /** @type {(strings: TemplateStringsArray, ...values: unknown[]) => import("preact").VNode} */ (
  /** @type {any} */ (htm).bind(h)
);
