// Keeps the end of the conversation in view as it grows, unless the reader has scrolled up.

import { find } from "./dom.js";

const scroller = find("#scroller", HTMLElement);
const NEAR_PIXELS = 24;
let following = true;
let lastTop = 0;

export function scrollToEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

export function setUpScrolling() {
  scroller.onscroll = () => {
    if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PIXELS) following = true;
    else if (scroller.scrollTop < lastTop) following = false;
    lastTop = scroller.scrollTop;
  };
  scroller.onclick = ({ target }) => {
    // Whoever unfolds finished reasoning wants its start.
    if (target instanceof Element && target.matches('[aria-busy="false"] summary')) following = false;
  };
  const observer = new ResizeObserver(() => following && scrollToEnd());
  observer.observe(scroller);
  observer.observe(find("#messages", HTMLElement));
}
