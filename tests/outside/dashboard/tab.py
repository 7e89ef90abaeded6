"""A browser tab on the dashboard, and the things that a visitor does there."""

import csv
import json

from support.clusters import token_for
from support.processes import wait_for

MARKUP = "<img/src=x/onerror=alert(1)>&amp;"


class Tab:
    def __init__(self, page, cluster, tenant):
        self.page, self.cluster, self.tenant = page, cluster, tenant
        self.url = cluster.file.dashboard_url()

    def token(self, subject, *roles, **claims):
        return token_for(self.cluster, subject, *roles, **{"tenant": self.tenant} | claims)

    def open(self, subject=None, *roles, view=None, **claims):
        """Open the page, signed in as `subject` if one is given."""
        fragment = f"#token={self.token(subject, *roles, **claims)}" if subject else ""
        self.page.goto(self.url + fragment)
        if subject:
            self.see(".who", subject)
        if view:
            self.go(view)

    def trade(self, symbol, subject="ann", *roles, **claims):
        self.open(subject, *roles, view="Market", **claims)
        self.choose(symbol)

    def choose(self, symbol):
        self.page.locator("#quote select").select_option(symbol)
        self.see("#quote .pill", "Open")

    def go(self, view):
        self.page.get_by_role("link", name=view).click()
        self.see("nav a[aria-current]", view)  # It is drawn a frame later.

    def see(self, where, text=""):
        """Wait until an element that matches the selector `where` has the text."""
        self.page.locator(where).filter(has_text=text).first.wait_for()

    def see_no(self, where, text=""):
        self.page.locator(where).filter(has_text=text).first.wait_for(state="detached")

    def text(self, where):
        return " ".join(self.page.locator(where).all_text_contents())

    def until(self, condition):
        """Wait for a condition, and meanwhile let Playwright run the handlers of routes."""
        return wait_for(lambda: self.page.evaluate("1") and condition())

    def button(self, name, within="body"):
        return self.page.locator(within).get_by_role("button", name=name).first

    def fill_in(self, qty, price, tif="Day"):
        self.page.get_by_label("Quantity", exact=True).fill(str(qty))
        self.page.get_by_label("Limit price").fill(price)
        self.page.get_by_label("Time in force").select_option(label=tif)

    def order(self, side, qty, price, tif="Day"):
        self.fill_in(qty, price, tif)
        self.button(side, "#ticket").click()

    def submit(self, verb, **fields):
        """Fill in the open dialog, and press `verb` there."""
        for name, value in fields.items():
            self.page.locator(f"dialog [name={name}]").fill(value)
        self.button(verb, "dialog").click()

    def confirm(self, button, verb, outcome, **fields):
        """Open a dialog with a button, submit it, and wait for the notice of the outcome."""
        self.button(button).click()
        self.submit(verb, **fields)
        self.see("output", outcome)

    def download(self, button):
        with self.page.expect_download() as download:
            self.button(button).click()
        return list(csv.DictReader(download.value.path().read_text().splitlines()))

    def intercept(self, path, handle):
        self.page.route(f"**/api/{path}", handle)

    def hold(self, path):
        """Keep the requests for a path from the server, and return the list that they go into."""
        held = []
        self.intercept(path, lambda route: held.append(route))
        return held

    def stop_intercepting(self):
        self.page.unroute_all(behavior="ignoreErrors")

    def alter_cluster(self, change):
        """Pass each of the server's reports of the cluster through `change`."""

        def handle(route):
            report = route.fetch(url=f"{self.url}api/cluster").json()
            change(report)
            route.fulfill(json=report)

        self.intercept("cluster?*", handle)


def fail(route, status, reason, message, **facts):
    body = {"error": {"reason": reason, "message": message, **facts}}
    route.fulfill(status=status, body=json.dumps(body))
