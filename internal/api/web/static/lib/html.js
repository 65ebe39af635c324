import htm from "htm";
import { h } from "preact";

/** Makes elements of a template. What is put into one becomes text, never markup. */
export const html = /** @type {(strings: TemplateStringsArray, ...values: unknown[]) => import("preact").VNode} */ (
  /** @type {any} */ (htm).bind(h)
);
